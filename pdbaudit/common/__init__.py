"""What every layer uses: errors, wording, escaping and bundled files."""
