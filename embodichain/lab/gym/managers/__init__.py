"""One manager for each section of a task's config. `TaskEnv.step` calls them in turn."""
