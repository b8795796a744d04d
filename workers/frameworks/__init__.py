"""Building against a framework, such as torch: choosing its wheel, and fitting the build to it."""
