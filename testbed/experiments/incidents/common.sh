# What the incidents' commands have in common. Each runs in a scratch folder, on one of a lab's nodes.

URL="http://$SERVER:$PORT"

python() { /usr/bin/python3 "$@"; }

# Runs nginx with one file, /reply, of $1 kB. $2 goes into its server block, and $3 after its listen.
web() {
    mkdir -p www
    head -c "$(($1 * 1000))" /dev/zero >www/reply
    cat >nginx.conf <<END
daemon off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; root www; keepalive_requests 100000;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server { listen $PORT ${3:-}; ${2:-} }
}
END
    exec nginx -p "$PWD" -c nginx.conf -e stderr
}

certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab -keyout key.pem -out certificate.pem 2>/dev/null
}

redis() { exec redis-server --port "$PORT" --protected-mode no --save '' "$@"; }

# In a namespace of its own, PostgreSQL's shared memory goes with it however it ends.
as_nobody() { unshare --ipc --setuid 65534 --setgid 65534 "$@"; }

# Makes a database with one table, accounts, of 100 rows.
make_database() {
    mkdir database
    chown 65534:65534 database
    as_nobody "$POSTGRES/initdb" --pgdata database --username lab --auth trust --no-sync --locale C >/dev/null
    echo 'host all all all trust' >database/pg_hba.conf
    echo 'CREATE TABLE accounts AS SELECT id, 0 AS balance FROM generate_series(0, 99) AS id' |
        as_nobody "$POSTGRES/postgres" --single -D database -F postgres >/dev/null
}

postgres() {
    as_nobody "$POSTGRES/postgres" -D database -h '*' -p "$PORT" -c unix_socket_directories= -c dynamic_shared_memory_type=mmap -c fsync=off "$@"
}

# Go keeps what it has compiled in the user's cache.
build_go() { CGO_ENABLED=0 go build -o serve-go serve.go; }

# Keeps CPU $2 busy with $1 processes.
hogs() {
    for _ in $(seq "$1"); do taskset -c "$2" sha256sum /dev/zero & done
    wait
}

# Has this node drop the packets that match $2, at the hook $1.
drop() {
    nft "add table ip fault; add chain ip fault $1 { type filter hook $1 priority 0; }; add rule ip fault $1 $2 drop"
}

# Has TCP hand link $1 one segment at a time, so that a drop takes one packet.
no_offload() { ip link set "$1" gso_max_segs 1; }

# Fetches $1 with curl, $2 times, and prints each one's time. The rest are curl's options.
fetch() {
    address=$1 count=$2
    shift 2
    curl --silent --insecure --output /dev/null --write-out '%{time_total}\n' "$@" "$address?[1-$count]"
}

cache() { exec memcached --user nobody --port "$PORT" "$@"; }

# Fetches $1 with wget, $2 times, and prints each one's time, with wget's own start.
download() {
    for _ in $(seq "$2"); do
        started=$(date +%s%N)
        wget --quiet --no-check-certificate --output-document /dev/null "$1"
        echo "$(($(date +%s%N) - started))e-9"
    done
}
