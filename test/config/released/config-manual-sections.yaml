services:
  catalog:
    statuses: { retry: [409, 503], count: [5xx] }
    client: { buffer_body: true, follow_rate_limits: { max_wait: 5s } }
  api:
    server: { key: address, trusted_hops: 1, drain: { timeout: 10s } }
