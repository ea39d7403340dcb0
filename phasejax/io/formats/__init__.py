"""One file for each family of formats: its reader, and its writer if it has one."""
