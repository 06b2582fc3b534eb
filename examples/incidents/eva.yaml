budgets:
  - { usd: 5, per: 1 day, by: tenant }
