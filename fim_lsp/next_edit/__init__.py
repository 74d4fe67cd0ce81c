"""Next-edit suggestion: finds the lines that a recent edit has made outdated, and rewrites them."""
