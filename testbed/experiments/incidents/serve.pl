# An HTTP server of forked workers, each with one connection at a time. Its handler does what its environment says.
use strict;
use Fcntl qw(:flock);
use IO::Socket::INET;
use Socket qw(IPPROTO_TCP SOL_SOCKET SO_SNDBUF TCP_NODELAY);
use Time::HiRes qw(sleep);

my $listener = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Listen => 128, ReuseAddr => 1) or die $!;
my $reply = "x" x (1000 * ($ENV{REPLY_KB} // 1));

sub work {
    my $sum = 0;
    $sum += sqrt for 1 .. $ENV{SPIN};
    open my $lock, ">", $ENV{LOCK} // "/dev/null" or die $!;
    flock $lock, LOCK_EX if $ENV{LOCK};
    sleep $ENV{SLEEP} if $ENV{SLEEP};
    close $lock;
    for (1 .. ($ENV{TOUCH} ? 30 : 0)) {
        open my $file, "<:mmap", $ENV{TOUCH} or die $!;
        seek $file, rand -s $ENV{TOUCH}, 0;
        read $file, my $byte, 1;
    }
}

sub serve {
    my ($client) = @_;
    setsockopt $client, IPPROTO_TCP, TCP_NODELAY, 1 unless $ENV{NAGLE};
    setsockopt $client, SOL_SOCKET, SO_SNDBUF, 0 + $ENV{SNDBUF} if $ENV{SNDBUF};
    local $/ = "\r\n\r\n";
    while (my $head = <$client>) {
        read $client, my $body, $1 if $head =~ /Content-Length: (\d+)/i;
        work;
        syswrite $client, "HTTP/1.1 200 OK\r\nContent-Length: " . length($reply) . "\r\n\r\n";
        syswrite $client, $reply;
    }
}

$SIG{PIPE} = "IGNORE";
fork or last for 2 .. $ENV{PROCESSES} // 8;
srand;
serve scalar $listener->accept while 1;
