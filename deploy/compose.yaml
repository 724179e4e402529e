# Terrace and PostgreSQL on one machine. docs/deploy.md shows how to make the .env file that belongs beside this one.
name: terrace

services:
  terrace:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # Any other setting can be added to that file, such as the credentials of plans (TERRACE_PLAN_ENV_<NAME>) and of
    # applies (TERRACE_APPLY_ENV_<NAME>).
    env_file: .env
    environment:
      DATABASE_URL: postgres://terrace:${POSTGRES_PASSWORD:?set it in .env}@postgres/terrace
      TERRACE_ENCRYPTION_KEY: ${TERRACE_ENCRYPTION_KEY:?set it in .env to 64 hex digits}
      TERRACE_PUBLIC_URL: ${TERRACE_PUBLIC_URL:?set it in .env to the address at which GitHub reaches Terrace}
    ports:
      # For a reverse proxy on this machine, which ends TLS.
      - 127.0.0.1:4680:4680
    volumes:
      - cache:/var/lib/terrace
    # Runs work here, and start the programs of the code that they check out.
    tmpfs:
      - /tmp:exec,mode=1777
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than the `timeout` rule, so that an apply is never killed.
    stop_grace_period: 65m
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: terrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first creates the database answers on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, terrace]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  cache:
  database:
