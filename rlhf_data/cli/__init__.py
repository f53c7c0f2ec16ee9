"""Commands: parse, call, print. Modules here import heavy libraries inside their functions only."""
