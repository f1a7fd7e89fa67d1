# main.ts reloads this file when it changes. Remove `shadow` to enforce the limit.
services:
  shop:
    rate_limit: { limit: 40, per: 1s, shadow: true }
