store: { url_variable: REDIS_URL, prefix: shop }
services:
  search:
    rate_limit: { limit: 100, per: 1s, shared: true, local_share: 0.25, keys: { acme: { limit: 1000 } } }
