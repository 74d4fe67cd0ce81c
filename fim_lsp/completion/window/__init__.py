"""Selection of the document range that goes into the prompt."""
