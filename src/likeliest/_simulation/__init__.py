"""Running the rules on simulated samples, many replicates at a time."""
