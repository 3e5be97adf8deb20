"""Programs that use the product as a researcher would: the miniature, benchmarks and the smoke check."""
