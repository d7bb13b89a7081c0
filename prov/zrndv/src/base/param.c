/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of FI_ZRNDV_* variables, from which both their help and their parsing come. */
#include "base/param.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include <rdma/fi_endpoint.h>

#include "base/log.h"
#include "base/parse.h"

enum kind { SIZE, COUNT, TIME, FLAG, ONE_OF, SOME_OF, TEXT, CODE, DEVICES };
enum { TEXT_MAX = 128 };

struct param {
	const char *name;
	enum kind kind;
	size_t offset, size; /* of its field in struct zrndv_params */
	const char *preset;  /* the default, as a user would type it; or NULL */
	const char *help;
	const char *const *choices;
	uint64_t max; /* of a CODE, which is a number that goes into a packet's header */
};

#define FIELD(field) offsetof(struct zrndv_params, field), sizeof((struct zrndv_params){ 0 }.field)

static const char *const movers[] = { "auto", "get", "put", "coop", "copy", NULL };
const char *const zrndv_single_copy_names[] = { "auto", "cma", "xpmem", "knem", "none", NULL };

static const struct param table[] = {
	{ "TRANSPORTS", SOME_OF, FIELD(transports), NULL, .help = "Transports that may be used",
	  .choices = zrndv_transport_names },
	{ "IFACE", TEXT, FIELD(iface), NULL,
	  .help = "Interface name or CIDR range that gives the endpoint its address" },
	{ "RNDV_THRESHOLD", SIZE, FIELD(rndv_threshold), NULL,
	  .help = "Size from which a transfer goes by rendezvous" },
	{ "RNDV", ONE_OF, FIELD(mover), "auto", .help = "How rendezvous moves its bytes",
	  .choices = movers },
	{ "SINGLE_COPY", ONE_OF, FIELD(single_copy), "auto",
	  .help = "How a local peer's memory is reached", .choices = zrndv_single_copy_names },
	{ "KNEM_DMA_THRESHOLD", SIZE, FIELD(knem_dma_threshold), "2MiB",
	  .help = "Size of transfer from which KNEM uses a DMA engine, if it has one" },
	{ "STATS", FLAG, FIELD(stats), "0",
	  .help = "Print the paths used when an endpoint closes" },
	{ "AUTO_PROGRESS", FLAG, FIELD(auto_progress), "0",
	  .help = "Run a progress thread even if the program asks for none" },
	{ "OFFER_CONTEXTS", FLAG, FIELD(offer_contexts), "0",
	  .help = "Show scalable and shared contexts even to hints that ask for none" },
	{ "AUTH_KEY", TEXT, FIELD(auth_key), NULL,
	  .help = "Key that peers must share, for programs that set no auth_key" },
	{ "CONNECT_TIMEOUT", TIME, FIELD(connect_timeout), "30s",
	  .help = "How long to retry a peer that is not there yet" },
	{ "PEER_TIMEOUT", TIME, FIELD(peer_timeout), "60s",
	  .help = "How long a peer's host may stay silent" },
	{ "LINGER", TIME, FIELD(linger), "10s",
	  .help = "How long closing an endpoint waits for completed sends to leave" },
	{ "SOCKET_LIMIT", COUNT, FIELD(socket_limit), "16384",
	  .help = "Sockets that an endpoint keeps open; past that, idle ones close until needed" },
	{ "UNEXPECTED_LIMIT", SIZE, FIELD(unexpected_limit), "1GiB",
	  .help = "Memory for messages that have no receive, past which senders are held back" },
	{ "DEVICE", DEVICES, FIELD(devices), NULL, .help = "RDMA device and port of each rail" },
	{ "GID_INDEX", CODE, FIELD(gid_index), NULL, .help = "Entry of the RDMA port's GID table",
	  .max = UINT8_MAX },
	{ "PKEY", CODE, FIELD(pkey), NULL, .help = "InfiniBand partition", .max = UINT16_MAX },
	{ "SERVICE_LEVEL", CODE, FIELD(service_level), "0", .help = "Service level of RDMA packets",
	  .max = 15 },
	{ "TRAFFIC_CLASS", CODE, FIELD(traffic_class), NULL,
	  .help = "Traffic class byte of RDMA and TCP packets, which is four times the DSCP",
	  .max = UINT8_MAX },
	{ "SHM_RINGS", COUNT, FIELD(shm_rings), "16",
	  .help = "Local peers that get private rings; the rest share buffers" },
	{ "RC_LIMIT", COUNT, FIELD(rc_limit), "256",
	  .help = "Peers that an endpoint reaches by RC; the less busy ones past that use UD" },
	{ "VERBS_BUFFERS", COUNT, FIELD(verbs_buffers), NULL,
	  .help = "The most receive buffers of all RC peers together; UD may have twice as many" },
	{ "UD_ZCOPY_QPS", COUNT, FIELD(ud_zcopy_qps), "4",
	  .help = "Queue pairs for zero-copy receives over UD" },
	{ "MR_CACHE_COUNT", COUNT, FIELD(mr_cache_count), "1024",
	  .help = "Registrations that are kept for reuse; 0 keeps none" },
	{ "MR_CACHE_SIZE", SIZE, FIELD(mr_cache_size), "4GiB",
	  .help = "Memory that those registrations may pin" },
};

/* The default as a user would type it, or NULL. That of a list is every choice, written to `out`.
 */
static const char *preset_of(const struct param *param, char out[TEXT_MAX])
{
	size_t used = 0;

	if (param->kind != SOME_OF)
		return param->preset;
	for (size_t i = 0; param->choices[i] && used < TEXT_MAX; i++)
		used += snprintf(out + used, TEXT_MAX - used, "%s%s", i ? "," : "",
				 param->choices[i]);
	return out;
}

/* Writes what values the variable takes, for its help and for an error. */
static void describe(const struct param *param, char *out, size_t size)
{
	static const char *const kinds[] = {
		[SIZE] = "a size such as 4096, 64k or 1MiB",
		[COUNT] = "a whole number",
		[TIME] = "a time such as 30, 500ms, 10s or 2min",
		[FLAG] = "1, yes, on, true, 0, no, off or false",
		[ONE_OF] = "one of",
		[SOME_OF] = "a comma-separated list from",
		[DEVICES] = "up to four such as mlx5_0 or mlx5_1:2, with commas between",
	};
	size_t used;

	if (param->kind == TEXT) {
		snprintf(out, size, "text of at most %zu characters", param->size - 1);
		return;
	}
	if (param->kind == CODE) {
		snprintf(out, size, "a number from 0 to %" PRIu64 " or 0x%" PRIx64, param->max,
			 param->max);
		return;
	}
	used = snprintf(out, size, "%s", kinds[param->kind]);
	for (size_t i = 0; param->choices && param->choices[i] && used < size; i++)
		used += snprintf(out + used, size - used, "%s %s", i ? "," : "", param->choices[i]);
}

void zrndv_params_define(void)
{
	for (const struct param *param = table; param < table + ZRNDV_COUNT(table); param++) {
		char allowed[TEXT_MAX], all[TEXT_MAX];
		const char *preset = preset_of(param, all);

		describe(param, allowed, sizeof(allowed));
		/* Every variable is declared as a string, since libfabric would parse "8k" as 8. */
		fi_param_define(&zrndv_prov, param->name, FI_PARAM_STRING, "%s: %s (default: %s)",
				param->help, allowed, preset ? preset : "unset");
	}
}

static bool parse_devices(struct zrndv_text list, struct zrndv_device_list *devices)
{
	while (list.len) {
		struct zrndv_text port = zrndv_text_cut(&list, ','), name;
		struct zrndv_device_choice *choice = &devices->entry[devices->count];

		if (!port.len)
			continue;
		name = zrndv_text_cut(&port, ':');
		if (devices->count++ == ZRNDV_COUNT(devices->entry) || !name.len ||
		    name.len >= sizeof(choice->name))
			return false;
		memcpy(choice->name, name.at, name.len);
		if (port.len && (!zrndv_parse_count(port, &choice->port) || !choice->port ||
				 choice->port > UINT8_MAX))
			return false;
	}
	return true;
}

static bool parse(const struct param *param, struct zrndv_text text, void *field)
{
	switch (param->kind) {
	case SIZE:
		return zrndv_parse_size(text, field);
	case COUNT:
		return zrndv_parse_count(text, field);
	case TIME:
		return zrndv_parse_time(text, field);
	case FLAG:
		return zrndv_parse_flag(text, field);
	case ONE_OF:
		return zrndv_parse_choice(text, param->choices, field);
	case SOME_OF:
		return zrndv_parse_choices(text, param->choices, field);
	case CODE:
		return zrndv_parse_code(text, field) && *(uint64_t *)field <= param->max;
	case DEVICES:
		return parse_devices(text, field);
	default:
		if (text.len >= param->size)
			return false;
		memcpy(field, text.at, text.len);
		return true;
	}
}

int zrndv_params_read(struct zrndv_params *params)
{
	memset(params, 0, sizeof(*params));
	for (const struct param *param = table; param < table + ZRNDV_COUNT(table); param++) {
		void *field = (char *)params + param->offset;
		char allowed[TEXT_MAX], all[TEXT_MAX], *value = NULL;
		struct zrndv_text text;

		fi_param_get(&zrndv_prov, param->name, &value);
		text = zrndv_text_of(value);
		if (!text.len)
			text = zrndv_text_of(preset_of(param, all));
		if (!text.len && param->kind != TEXT && param->kind != DEVICES) {
			*(uint64_t *)field = ZRNDV_UNSET;
		} else if (!parse(param, text, field)) {
			describe(param, allowed, sizeof(allowed));
			zrndv_alert("FI_ZRNDV_%s=\"%.100s\" is not valid; it takes %s", param->name,
				    field == params->auth_key ? "..." : value, allowed);
			return -FI_EINVAL;
		}
	}
	return 0;
}

/* A label gets the DSCP that RFC 4594 gives to the nearest service class. */
bool zrndv_params_take_tclass(struct zrndv_params *params, uint32_t tclass)
{
	static const struct {
		uint32_t label, dscp;
	} labels[] = {
		{ FI_TC_BEST_EFFORT, 0 },	{ FI_TC_SCAVENGER, 8 },
		{ FI_TC_BULK_DATA, 10 },	{ FI_TC_LOW_LATENCY, 18 },
		{ FI_TC_DEDICATED_ACCESS, 46 }, { FI_TC_NETWORK_CTRL, 48 },
	};
	uint32_t dscp = tclass ^ FI_TC_DSCP;

	for (size_t i = 0; i < ZRNDV_COUNT(labels); i++)
		if (tclass == labels[i].label)
			dscp = labels[i].dscp;
	if (dscp < 64)
		params->traffic_class = dscp << 2;
	return dscp < 64 || tclass == FI_TC_UNSPEC;
}
