"""Episodes, their tokens, and the windows that training draws."""
