"""From a table to a study's patients, parts and inputs."""
