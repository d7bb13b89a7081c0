/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing an endpoint's interface. Of the addresses that discovery lists, fits_choice keeps those
 * that FI_ZRNDV_IFACE allows, and fits_other_hints those that the program allows. Among these the
 * best by rank_of wins, and the best of each other interface follows it in a list.
 */
#include "cm/iface.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/param.h"
#include "base/parse.h"
#include "cm/discovery.h"
#include "cm/route.h"

/* The most interfaces in a list. Only a host of containers or tunnels has more. */
enum { LIST_MAX = 64 };

struct subnet {
	struct in6_addr ip;
	unsigned int prefix; /* in bits of the IPv6-mapped form */
};

/* One entry of FI_ZRNDV_IFACE. */
struct entry {
	char text[ZRNDV_IFACE_MAX + 1]; /* without spaces and brackets */
	bool by_subnet;			/* it is not a name, and has been parsed into `subnet` */
	struct subnet subnet;
};

/* The hints, in the form in which candidates are tested against them. */
struct search {
	const struct zrndv_iface_hints *hints;
	int family;
	const struct in6_addr *source; /* the hints' source, or NULL if that is a wildcard */
	struct zrndv_route route;      /* to the peer; index 0 if there is none */
	size_t entries;
	struct entry entry[ZRNDV_IFACE_ENTRIES_MAX];
};

static bool in_subnet(const struct in6_addr *ip, struct subnet subnet)
{
	for (unsigned int bit = 0; bit < subnet.prefix; bit++)
		if ((ip->s6_addr[bit / 8] ^ subnet.ip.s6_addr[bit / 8]) & (0x80 >> bit % 8))
			return false;
	return zrndv_ip_family(ip) == zrndv_ip_family(&subnet.ip);
}

static bool is_link_local(const struct in6_addr *ip)
{
	if (zrndv_ip_family(ip) == AF_INET)
		return ip->s6_addr[12] == 169 && ip->s6_addr[13] == 254;
	return IN6_IS_ADDR_LINKLOCAL(ip);
}

/* Parses ADDRESS, ADDRESS/BITS or, for IPv4, ADDRESS/NETMASK. */
static bool parse_subnet(const char *text, struct subnet *subnet)
{
	char address[ZRNDV_IFACE_MAX + 1], *suffix = address;
	unsigned int mapping_bits = 0;
	struct in_addr mask;
	uint64_t bits;

	snprintf(address, sizeof(address), "%s", text);
	strsep(&suffix, "/");
	*subnet = (struct subnet){ zrndv_ip_wildcard(AF_INET), 128 };
	if (inet_pton(AF_INET, address, &subnet->ip.s6_addr32[3]) == 1)
		mapping_bits = zrndv_ip_mapping_bits(AF_INET);
	else if (inet_pton(AF_INET6, address, &subnet->ip) != 1)
		return false;
	if (!suffix)
		return true;
	if (mapping_bits && inet_pton(AF_INET, suffix, &mask) == 1) {
		uint32_t host = ~ntohl(mask.s_addr);

		subnet->prefix -= __builtin_popcount(host);
		/* A netmask is valid only if its zeros are all at the end. */
		return !(host & (host + 1));
	}
	if (!zrndv_parse_count(zrndv_text_of(suffix), &bits) || bits > 128 - mapping_bits)
		return false;
	subnet->prefix = mapping_bits + bits;
	return true;
}

/* False if there are too many entries. */
static bool parse_choice(const char *choice, struct search *search)
{
	for (const char *c = choice; *c; c += *c == ',') {
		struct entry entry = { 0 };

		/* Neither names nor addresses hold spaces, and brackets around IPv6 are optional.
		 */
		for (size_t len = 0; *c && *c != ','; c++)
			if (!isspace((unsigned char)*c) && *c != '[' && *c != ']' &&
			    len < ZRNDV_IFACE_MAX)
				entry.text[len++] = *c;
		if (!*entry.text)
			continue;
		if (search->entries == ZRNDV_COUNT(search->entry))
			return false;
		entry.by_subnet = parse_subnet(entry.text, &entry.subnet);
		search->entry[search->entries++] = entry;
	}
	return true;
}

static int prepare_search(const struct zrndv_iface_hints *hints, struct search *search)
{
	*search = (struct search){ .hints = hints, .family = hints->family };
	if (!parse_choice(hints->choice, search)) {
		zrndv_alert("FI_ZRNDV_IFACE=\"%s\" has more than %d entries", hints->choice,
			    ZRNDV_IFACE_ENTRIES_MAX);
		return -FI_EINVAL;
	}
	if (hints->source && !zrndv_ip_is_wildcard(hints->source))
		search->source = hints->source;
	else if (hints->source && search->family == AF_UNSPEC)
		search->family = zrndv_ip_family(hints->source);
	if (hints->peer && zrndv_route_find(hints->peer, &search->route))
		search->route.index = 0;
	return 0;
}

/* Whether `ip` is the candidate's. Loopback has all of 127/8, though the kernel lists one. */
static bool has_address(const struct zrndv_candidate *candidate, const struct in6_addr *ip)
{
	bool whole = candidate->kind == ZRNDV_IFACE_LOOPBACK && zrndv_ip_family(ip) == AF_INET;

	return in_subnet(ip,
			 (struct subnet){ candidate->iface.ip, whole ? candidate->prefix : 128 });
}

static bool fits_entry(const struct entry *entry, const struct zrndv_candidate *candidate)
{
	if (entry->by_subnet)
		return in_subnet(&candidate->iface.ip, entry->subnet);
	return !strcasecmp(entry->text, candidate->iface.name) ||
	       !strcasecmp(entry->text, candidate->label);
}

/* The first entry that the candidate fits, or search->entries. */
static size_t entry_of(const struct search *search, const struct zrndv_candidate *candidate)
{
	size_t i = 0;

	while (i < search->entries && !fits_entry(&search->entry[i], candidate))
		i++;
	return i;
}

static bool fits_choice(const struct search *search, const struct zrndv_candidate *candidate)
{
	return !search->entries || entry_of(search, candidate) < search->entries;
}

/* Whether the kernel would send from this address to the peer in the hints. */
static bool is_routed(const struct search *search, const struct zrndv_candidate *candidate)
{
	return search->route.index && has_address(candidate, &search->route.source);
}

static bool fits_other_hints(const struct search *search, const struct zrndv_candidate *candidate)
{
	const struct zrndv_iface *iface = &candidate->iface;

	if (search->family != AF_UNSPEC && search->family != zrndv_ip_family(&iface->ip))
		return false;
	if (search->hints->name && strcmp(search->hints->name, iface->name) != 0)
		return false;
	if (search->source)
		return has_address(candidate, search->source);
	/*
	 * An address with no carrier, or a link-local one, is taken only if something points to it.
	 */
	return search->entries || search->hints->name || is_routed(search, candidate) ||
	       candidate->kind == ZRNDV_IFACE_LOOPBACK ||
	       (candidate->iface.hardware.carrier && !is_link_local(&iface->ip));
}

/* A candidate's demerits, the weightiest first. The first that differs decides, and lower wins. */
struct rank {
	uint64_t key[15];
};

/*
 * The speed by which a candidate ranks. Where none is known we assume the least that is usual, so
 * that only an adapter which is known to be faster takes the place of the default route.
 */
static uint64_t speed_of(const struct zrndv_candidate *candidate)
{
	const struct zrndv_hardware *hardware = &candidate->iface.hardware;

	if (candidate->physical && hardware->speed)
		return hardware->speed;
	return (hardware->infiniband ? 100 : 1) * UINT64_C(1000000000);
}

/* FI_ZRNDV_IFACE matches in any letter case, but the exact name comes first. */
static bool differs_in_case(const struct search *search, const struct zrndv_candidate *candidate)
{
	size_t i = entry_of(search, candidate);

	return i < search->entries && strcmp(search->entry[i].text, candidate->iface.name) != 0;
}

static struct rank rank_of(const struct search *search, const struct zrndv_candidate *candidate)
{
	const struct zrndv_iface_hints *hints = search->hints;
	int family = zrndv_ip_family(&candidate->iface.ip);

	return (struct rank){ {
		search->entries == 1 && differs_in_case(search, candidate),
		!is_routed(search, candidate),
		is_link_local(&candidate->iface.ip),
		!candidate->iface.hardware.carrier,
		entry_of(search, candidate),
		differs_in_case(search, candidate),
		hints->peer && family != zrndv_ip_family(hints->peer),
		hints->local_only && candidate->kind != ZRNDV_IFACE_LOOPBACK,
		/* The default route only decides among links to other hosts that are as fast. */
		candidate->kind == ZRNDV_IFACE_DEFAULT_ROUTE ? ZRNDV_IFACE_EXTERNAL :
							       candidate->kind,
		UINT64_MAX - speed_of(candidate),
		!candidate->iface.hardware.infiniband,
		candidate->kind,
		family != AF_INET,
		candidate->metric,
		candidate->short_lived,
	} };
}

static bool beats(struct rank a, struct rank b)
{
	for (size_t i = 0; i < ZRNDV_COUNT(a.key); i++)
		if (a.key[i] != b.key[i])
			return a.key[i] < b.key[i];
	return false;
}

static const char *reason(const struct search *search, const struct zrndv_candidate *candidate)
{
	static const char *const by_kind[] = {
		[ZRNDV_IFACE_RDMA] = "it has an RDMA device",
		[ZRNDV_IFACE_DEFAULT_ROUTE] = "it has the default route",
		[ZRNDV_IFACE_EXTERNAL] = "it is the fastest link to other hosts",
		[ZRNDV_IFACE_HOST_ONLY] = "no interface seems to lead to other hosts",
		[ZRNDV_IFACE_LOOPBACK] = "no other interface is up with a routable address",
	};

	if (search->entries)
		return "FI_ZRNDV_IFACE names it";
	if (search->source || search->hints->name)
		return "the program asked for it";
	if (is_routed(search, candidate))
		return "the route to the peer starts there";
	if (search->hints->local_only && candidate->kind == ZRNDV_IFACE_LOOPBACK)
		return "the program talks within this host alone";
	return by_kind[candidate->kind];
}

static void alert_unknown(const char *choice, const char *entry,
			  const struct zrndv_candidates *candidates)
{
	char list[768] = "none", ip[INET6_ADDRSTRLEN];
	size_t used = 0;

	/* Link-local addresses come last: a host may have hundreds, and the line is bounded. */
	for (size_t i = 0; i < 2 * candidates->count && used < sizeof(list); i++) {
		const struct zrndv_candidate *candidate =
			&candidates->candidate[i % candidates->count];
		const struct in6_addr *address = &candidate->iface.ip;
		int family = zrndv_ip_family(address);

		if (is_link_local(address) != (i >= candidates->count))
			continue;
		inet_ntop(family, zrndv_ip_bytes(address), ip, sizeof(ip));
		used += snprintf(list + used, sizeof(list) - used, "%s%s %s/%u", used ? ", " : "",
				 candidate->iface.name, ip,
				 candidate->prefix - zrndv_ip_mapping_bits(family));
	}
	zrndv_alert(
		"FI_ZRNDV_IFACE=\"%s\"%s%s is neither the name nor the CIDR range of an interface "
		"that is up with an address; the candidates are: %s%s",
		choice, *entry ? ": " : "", entry, list, used < sizeof(list) ? "" : "...");
}

static bool is_fitted(const struct entry *entry, const struct zrndv_candidates *candidates)
{
	for (size_t i = 0; i < candidates->count; i++)
		if (fits_entry(entry, &candidates->candidate[i]))
			return true;
	return false;
}

/* A list may name an interface that is down, so that a rail's failure keeps no job from starting.
 */
static int check_entries(const struct search *search, const struct zrndv_candidates *candidates)
{
	size_t fitted = 0;

	for (size_t i = 0; i < search->entries; i++) {
		const struct entry *entry = &search->entry[i];

		if (is_fitted(entry, candidates)) {
			fitted++;
		} else if (search->entries > 1 && if_nametoindex(entry->text)) {
			zrndv_warn("FI_ZRNDV_IFACE names %s, which is down or has no address",
				   entry->text);
		} else {
			alert_unknown(search->hints->choice, search->entries > 1 ? entry->text : "",
				      candidates);
			return -FI_EINVAL;
		}
	}
	if (fitted || !search->entries)
		return 0;
	alert_unknown(search->hints->choice, "", candidates);
	return -FI_EINVAL;
}

/* Whether a program could take this candidate in place of the best, and reach the same hosts. */
static bool is_alternative(const struct search *search, const struct zrndv_candidate *candidate,
			   const struct zrndv_ifaces *list)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->iface[i].index == candidate->iface.index)
			return false;
	return !search->source && candidate->iface.hardware.carrier &&
	       !is_link_local(&candidate->iface.ip) &&
	       (search->entries || candidate->iface.external);
}

/* The best candidate for the next place in the list, or NULL. */
static const struct zrndv_candidate *best_of(const struct search *search,
					     const struct zrndv_candidates *candidates,
					     const struct zrndv_ifaces *list)
{
	const struct zrndv_candidate *best = NULL;

	for (size_t i = 0; i < candidates->count; i++) {
		const struct zrndv_candidate *candidate = &candidates->candidate[i];

		if (fits_choice(search, candidate) && fits_other_hints(search, candidate) &&
		    (!list->count || is_alternative(search, candidate, list)) &&
		    (!best || beats(rank_of(search, candidate), rank_of(search, best))))
			best = candidate;
	}
	return best;
}

static int fill_list(const struct search *search, const struct zrndv_candidates *candidates,
		     size_t most, struct zrndv_ifaces *list)
{
	const struct zrndv_candidate *best = best_of(search, candidates, list), *first;

	if (!best) {
		zrndv_info("no interface has the address, family or name asked for");
		return -FI_ENODATA;
	}
	if (IN6_IS_ADDR_LINKLOCAL(&best->iface.ip)) {
		/* Its scope would have to travel in our name, and means nothing to another host. */
		zrndv_alert("a link-local IPv6 address cannot name an endpoint; give %s another "
			    "address, or choose another interface with FI_ZRNDV_IFACE",
			    best->iface.name);
		return -FI_EINVAL;
	}
	list->iface = calloc(most, sizeof(*list->iface));
	if (!list->iface)
		return -FI_ENOMEM;
	for (first = best; best;
	     best = list->count < most ? best_of(search, candidates, list) : NULL) {
		struct zrndv_iface *iface = &list->iface[list->count++];

		*iface = best->iface;
		iface->why = reason(search, best);
		iface->slower = speed_of(best) < speed_of(first) ||
				(first->kind == ZRNDV_IFACE_RDMA && best->kind != first->kind);
		if (search->source)
			iface->ip = *search->source;
	}
	return 0;
}

static int list_best(const struct zrndv_iface_hints *hints, size_t most, struct zrndv_ifaces *list)
{
	struct zrndv_candidates candidates;
	struct search search;
	int err = prepare_search(hints, &search);

	*list = (struct zrndv_ifaces){ 0 };
	if (!err)
		err = zrndv_discover_addresses(&candidates);
	if (err)
		return err;
	err = check_entries(&search, &candidates);
	if (!err)
		err = fill_list(&search, &candidates, most, list);
	free(candidates.candidate);
	return err;
}

int zrndv_iface_list(const struct zrndv_iface_hints *hints, struct zrndv_ifaces *list)
{
	return list_best(hints, LIST_MAX, list);
}

int zrndv_iface_choose(const struct zrndv_iface_hints *hints, struct zrndv_iface *iface)
{
	struct zrndv_ifaces list;
	int err = list_best(hints, 1, &list);

	if (!err)
		*iface = list.iface[0];
	free(list.iface);
	return err;
}

void zrndv_iface_entries(const char *choice, int family, struct zrndv_iface_entries *entries)
{
	struct zrndv_iface_hints hints = { .choice = choice };
	struct zrndv_candidates candidates;
	struct search all;

	*entries = (struct zrndv_iface_entries){ 0 };
	if (prepare_search(&hints, &all) || all.entries < 2 ||
	    zrndv_discover_addresses(&candidates))
		return;
	for (; entries->count < all.entries; entries->count++) {
		struct search one = { &hints, family, .entries = 1,
				      .entry = { all.entry[entries->count] } };
		const struct zrndv_candidate *best =
			best_of(&one, &candidates, &(struct zrndv_ifaces){ 0 });

		one.family = AF_UNSPEC;
		if (!best || is_link_local(&best->iface.ip))
			best = best_of(&one, &candidates, &(struct zrndv_ifaces){ 0 });
		if (best && !IN6_IS_ADDR_LINKLOCAL(&best->iface.ip))
			entries->iface[entries->count] = best->iface;
	}
	free(candidates.candidate);
}
