"""One module per place where an attempt can live."""
