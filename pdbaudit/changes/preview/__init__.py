"""What a change to the code would do, found by compiling it."""
