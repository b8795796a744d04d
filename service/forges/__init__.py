"""What differs between GitHub, GitLab and Gitea or Forgejo: their pull request events, and their status calls."""
