"""The ledger: who owns each dispatch, its budget and its outcome. Each change is one of the scripts here."""
