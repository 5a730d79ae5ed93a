"""Search and scoring. This package sees token ids only: no grids, files or tokenizers."""
