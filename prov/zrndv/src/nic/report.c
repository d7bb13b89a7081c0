/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns the counters of base/stats.h into named entries and lines. */
#include "nic/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "nic/transport.h"

size_t zrndv_stats_paths(const struct zrndv_stats *stats, struct fi_zrndv_path *out, size_t count)
{
	size_t used = 0;

	for (int t = 0; t < ZRNDV_TRANSPORTS; t++) {
		for (int p = 0; p < ZRNDV_PROTOCOLS; p++) {
			const struct zrndv_path_stats *path = &stats->path[t][p];

			if (path->ops && used++ < count)
				*out++ = (struct fi_zrndv_path){ zrndv_transport_names[t],
								 zrndv_protocol_names[p], path->ops,
								 path->bytes };
		}
	}
	return used;
}

size_t zrndv_stats_events(const struct zrndv_stats *stats, struct fi_zrndv_event *out, size_t count)
{
	size_t used = 0;

	for (int e = 0; e < ZRNDV_EVENTS; e++)
		if (stats->event[e] && used++ < count)
			*out++ = (struct fi_zrndv_event){ zrndv_event_names[e], stats->event[e] };
	for (int t = 0; t < ZRNDV_TRANSPORTS; t++) {
		const char *const *names = zrndv_transports[t]->event_names;

		for (int e = 0; e < ZRNDV_NIC_EVENTS_MAX; e++) {
			assert(names[e] || !stats->nic_event[t][e]);
			if (stats->nic_event[t][e] && used++ < count)
				*out++ =
					(struct fi_zrndv_event){ names[e], stats->nic_event[t][e] };
		}
	}
	return used;
}

void zrndv_stats_print(const struct zrndv_stats *stats)
{
	struct fi_zrndv_path paths[ZRNDV_TRANSPORTS * ZRNDV_PROTOCOLS];
	struct fi_zrndv_event events[ZRNDV_EVENTS + ZRNDV_TRANSPORTS * ZRNDV_NIC_EVENTS_MAX];
	size_t count = zrndv_stats_paths(stats, paths, ZRNDV_COUNT(paths));

	for (size_t i = 0; i < count; i++)
		fprintf(stderr,
			"zrndv: stats pid=%d transport=%s protocol=%s ops=%" PRIu64
			" bytes=%" PRIu64 "\n",
			getpid(), paths[i].transport, paths[i].protocol, paths[i].ops,
			paths[i].bytes);
	count = zrndv_stats_events(stats, events, ZRNDV_COUNT(events));
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, "zrndv: event pid=%d name=%s count=%" PRIu64 "\n", getpid(),
			events[i].name, events[i].count);
}
