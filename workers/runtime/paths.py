"""Paths inside a sandbox. They can end up in a wheel's bytes, so changing one needs a new lock revision."""

PROJECT = "/project"
ENVIRONMENT = "/env"
REQUIREMENTS = "/requirements"
OUTPUT = "/out"
WHEELS = "/wheels"
# `inside/nginx.conf` names this folder too.
NETWORK = "/network"
CERTIFICATES = f"{NETWORK}/certificates.pem"

SCRIPTS = "/wheelyard"
SCRIPT_PACKAGE = "wheelyard.workers.inside"
SCRIPT_FOLDER = f"{SCRIPTS}/{SCRIPT_PACKAGE.replace('.', '/')}"
