# A client of HTTP or memcached that prints the seconds that each request took. Its environment says how it asks.
use strict;
use IO::Socket::INET;
use Socket qw(IPPROTO_TCP SOL_SOCKET SO_RCVBUF TCP_NODELAY inet_aton pack_sockaddr_in);
use Time::HiRes qw(alarm sleep time);

my ($protocol) = @ARGV;
my $end = time + ($ENV{ASK_SECONDS} // 3);

sub open_connection {
    my $server = IO::Socket::INET->new(Proto => "tcp");
    setsockopt $server, IPPROTO_TCP, TCP_NODELAY, 1 unless $ENV{ASK_NAGLE};
    setsockopt $server, SOL_SOCKET, SO_RCVBUF, 0 + $ENV{RCVBUF} if $ENV{RCVBUF};
    connect $server, pack_sockaddr_in($ENV{PORT}, inet_aton($ENV{SERVER})) or die $!;
    $server;
}

sub http {
    my ($server) = @_;
    syswrite $server, "GET /reply HTTP/1.1\r\nHost: lab\r\n\r\n";
    local $/ = "\r\n\r\n";
    my ($left) = <$server> =~ /Content-Length: (\d+)/i or die "no answer";
    while ($left) {
        $left -= read($server, my $part, $left < 65_536 ? $left : 65_536) || die "cut short";
        sleep $ENV{READ_PAUSE} if $ENV{READ_PAUSE};
    }
}

sub memcached {
    my ($server) = @_;
    my $size = $ENV{VALUE_BYTES} // 100;
    syswrite $server, "set key 0 0 $size\r\n";
    sleep $ENV{VALUE_AFTER} if $ENV{VALUE_AFTER};
    syswrite $server, "x" x $size . "\r\n";
    <$server> eq "STORED\r\n" or die "not stored";
}

$| = 1;
$SIG{ALRM} = sub { die "gave up" };
fork or last for 2 .. $ENV{CLIENTS} // 1;
srand;
my $server;
while (time < $end) {
    sleep(($ENV{PAUSE} // 0.01) * (0.5 + rand));
    my $started = time;
    alarm 3.5;
    my $is_answered = eval {
        $server //= open_connection;
        $protocol eq "http" ? http($server) : memcached($server);
        1;
    };
    alarm 0;
    printf "%.6f\n", time - $started;
    undef $server if $ENV{RECONNECT} or not $is_answered;
}
1 while wait > 0;
