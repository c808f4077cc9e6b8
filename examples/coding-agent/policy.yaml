# A policy for a repository in which a coding agent works all day. Keep it at the repository's root.
# It settles what is plainly routine or plainly harmful, and leaves the rest to the agent's own rules.
permissions:
  mode: monitor      # Only records. Change it to enforce when `handrail receipts` holds no surprises.
  otherwise: defer

  read:
    allow:
      - "**"
      - "~/{.local/share/uv/python,.pyenv/versions,.nvm/versions}/**"   # `handrail exec` hides what is not listed.
    # List these in .gitignore too, or a search of the repository would reach them and be denied.
    deny:
      - "**/.env"
      - "**/.env.{local,production,*.local}"
      - "**/*.{key,p12,pfx}"
      - "~/.{ssh,aws,gnupg,kube}/**"
      - "~/.config/{gh,gcloud}/**"
      - "~/.{netrc,npmrc,pypirc,git-credentials}"
      - "~/.docker/config.json"
      - "~/.{claude/.credentials.json,codex/auth.json,gemini/oauth_creds.json}"

  write:
    allow: [
      "{src,lib,app,test,tests,docs}/**", README.md, CHANGELOG.md,
      .pytest_cache/**, .ruff_cache/**, .mypy_cache/**,
    ]
    ask: [".github/workflows/**", .gitlab-ci.yml]
    # `handrail exec` refuses a wildcard here that could match inside an allowed folder, such as **/.env.
    deny:
      # The settings that hold this hook, or could turn it off. This file and the store are protected anyway.
      - ".claude/settings*.json"
      - ".codex/{hooks.json,config.toml}"
      - .gemini/settings.json
      - "~/.claude/settings.json"
      - "~/.codex/{hooks.json,config.toml}"
      - "~/.gemini/{settings,trustedFolders}.json"
      # What would run later, unseen.
      - ".git/{config,hooks/**}"
      - "~/.{bashrc,bash_profile,profile,zshrc,gitconfig}"
      - "~/.ssh/**"
      - ".env{,.local,.production}"

  hosts:
    allow: [docs.python.org, developer.mozilla.org]

  commands:
    # To allow a command is to allow all that it can do: a test runner runs whatever the agent has written.
    allow: [
      ls, pwd, cat, head, tail, wc, grep, rg, diff, echo, which,
      git status, git diff, git log, git show, git blame, git add, git commit,
      pytest, ruff, mypy, npm test, npm run lint, cargo test, go test, make test, make lint,
    ]
    ask: [
      git push, git reset … --hard, git clean … --force, git commit … --no-verify, git commit … -n,
      git config set, git config unset, git config edit, git config rename-section, git config remove-section,
      gh pr merge, gh release create, gh release edit, gh release upload, gh release delete, gh release delete-asset,
      npm publish, pnpm publish, yarn publish, yarn npm publish, uv publish, poetry publish, cargo publish,
      twine upload, docker push, docker image push, docker compose push, docker … --push,
      terraform apply, terraform destroy, kubectl apply, kubectl delete,
    ]
    deny: [
      sudo,
      git push … --force,   # Also -f, --mirror and +main. --force-with-lease only asks.
      gh repo sync … --force,
      handrail hook,   # With --install, it would replace this hook.
    ]
