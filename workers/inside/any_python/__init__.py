"""Scripts that the requested Python runs, so they are written for every version from 2.7 on."""
