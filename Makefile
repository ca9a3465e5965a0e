# Short names for scripts/, which also work on a machine without make.
.PHONY: demo test quick lint lock

demo test quick lint:
	@scripts/$@

# Needs uv. Keeps the pinned versions where they still fit; delete the file first to upgrade them all.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --quiet --output-file requirements.lock
