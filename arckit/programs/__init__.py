"""In this solver a chat model writes programs, and we check them on the demonstrations."""
