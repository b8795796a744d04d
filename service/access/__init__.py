"""Who may do what: tokens, dashboard sessions, and the rule on each route."""
