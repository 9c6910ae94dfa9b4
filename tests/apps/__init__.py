"""Each package here is an installed app without migrations."""
