"""Lines, language codes, and how a model wants its sentences framed."""
