"""From sentences of raw text to their translations, with nothing lost on the way."""
