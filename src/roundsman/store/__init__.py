"""All that knows Redis: keys, streams, the ledger, the due index and fleet state."""
