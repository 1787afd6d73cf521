"""What a fan-out is billed, beside other frameworks and the least possible."""
