# gnuplot -c plot.gnuplot CSV SVG TITLE
# Draws zrndv_perf's xchg, lat and pp against size, with a line for each provider.
csv = ARG1
set datafile separator comma
set datafile columnheaders

# The providers, in order of appearance.
array names[32]
count = 0
known(name) = sum [i = 1:count] names[i] eq name
note(name) = known(name) ? 0 : (count = count + 1, names[count] = name, 0)
stats csv using (note(strcol("provider"))) nooutput

figure(test, i) = strcol("test") eq test && strcol("provider") eq names[i] ? column("median") : NaN
set datafile missing NaN

set terminal svg size 1080, 400 font "sans-serif,13" background "white" noenhanced
set output ARG2
set multiplot title ARG3 layout 1, 3 margins 0.06, 0.97, 0.27, 0.83 spacing 0.07
array colours[7] = [0xd55e00, 0x0072b2, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x555555]
array marks[7] = [7, 4, 6, 8, 10, 12, 1]
do for [i = 1:7] {
	set linetype i linecolor rgb colours[i] linewidth (i == 1 ? 3 : 1.5) pointtype marks[i] pointsize 0.6
}
set linetype cycle 7
set grid linecolor rgb "#cccccc"
set border 3
set tics nomirror
set logscale x 2
set xtics ("8 B" 8, "64 B" 64, "512 B" 512, "4 KiB" 2**12, "32 KiB" 2**15, "256 KiB" 2**18, \
	"2 MiB" 2**21, "16 MiB" 2**24, "128 MiB" 2**27, "1 GiB" 2**30)
set xrange [*:*] noextend
set offsets graph 0.03, graph 0.03, 0, 0
set yrange [0:*]
unset key

set title "Exchange, data written and read (GB/s each way)"
plot for [i = 1:count] csv using "n":(column("n") / figure("xchg", i) / 1000) with linespoints linetype i
set title "Latency, one way (ns): lower is better"
plot for [i = 1:count] csv using "n":(figure("lat", i)) with linespoints linetype i
set title "Ping-pong (GB/s)"
set key at screen 0.5, 0.08 center center vertical maxrows 2 Left reverse
plot for [i = 1:count] csv using "n":(figure("pp", i) / 1000) with linespoints linetype i title names[i]
unset multiplot
