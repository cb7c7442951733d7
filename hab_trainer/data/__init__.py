"""Problems in, the datasets of both stages out."""
