"""Who a senior takes turns with in the handoff evaluation."""
