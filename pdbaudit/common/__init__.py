"""This package holds what every layer uses: errors, wording, masking and small files."""
