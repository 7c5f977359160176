"""What many runs show that one cannot: flaky, broken and slower cases, and sick devices."""
