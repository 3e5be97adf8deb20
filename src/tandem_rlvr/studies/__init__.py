"""Programs that use the product as a researcher would: studies of several arms and seeds, and the smoke check."""
