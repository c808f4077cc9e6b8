"""What pytest loads at start-up."""
