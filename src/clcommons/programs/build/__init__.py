"""From source text to a built program, and what the compiler can tell about its types."""
