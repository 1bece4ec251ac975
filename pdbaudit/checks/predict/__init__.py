"""What the next agent runs will do: who takes an export, and whose compile stops."""
