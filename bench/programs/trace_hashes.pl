# Hashes, strings and a regular expression, for bench/trace_speed.py.
my (%table, $sum);
for my $i (1 .. 400000) {
    my $key = "k" . $i * 7919 % 5003;
    $table{$key} .= chr(97 + $i % 26) if length($table{$key} // "") < 20;
    $sum += length($table{$key}) + ($key =~ /1.3/);
}
print "$sum\n";
