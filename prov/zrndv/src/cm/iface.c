/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing an endpoint's interface. Of the addresses that discovery lists, fits_choice keeps those
 * that FI_ZRNDV_IFACE allows, and fits_other_hints those that the program allows. Among these the
 * best by rank_of wins.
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

struct subnet {
	struct in6_addr ip;
	unsigned int prefix; /* in bits of the IPv6-mapped form */
};

/* The hints, in the form in which candidates are tested against them. */
struct search {
	const struct zrndv_iface_hints *hints;
	int family;
	const struct in6_addr *source;	  /* the hints' source, or NULL if that is a wildcard */
	struct zrndv_route route;	  /* to the peer; index 0 if there is none */
	char choice[ZRNDV_IFACE_MAX + 1]; /* without spaces and brackets */
	bool by_subnet; /* `choice` is not a name, and has been parsed into `subnet` */
	struct subnet subnet;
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

static void prepare_search(const struct zrndv_iface_hints *hints, struct search *search)
{
	size_t len = 0;

	*search = (struct search){ .hints = hints, .family = hints->family };
	/* Neither names nor addresses hold spaces, and brackets around IPv6 are optional. */
	for (const char *c = hints->choice; *c && len < ZRNDV_IFACE_MAX; c++)
		if (!isspace((unsigned char)*c) && *c != '[' && *c != ']')
			search->choice[len++] = *c;
	search->by_subnet = parse_subnet(search->choice, &search->subnet);
	if (hints->source && !zrndv_ip_is_wildcard(hints->source))
		search->source = hints->source;
	else if (hints->source && search->family == AF_UNSPEC)
		search->family = zrndv_ip_family(hints->source);
	if (hints->peer && zrndv_route_find(hints->peer, &search->route))
		search->route.index = 0;
}

/* Whether `ip` is the candidate's. Loopback has all of 127/8, though the kernel lists one. */
static bool has_address(const struct zrndv_candidate *candidate, const struct in6_addr *ip)
{
	bool whole = candidate->kind == ZRNDV_IFACE_LOOPBACK && zrndv_ip_family(ip) == AF_INET;

	return in_subnet(ip,
			 (struct subnet){ candidate->iface.ip, whole ? candidate->prefix : 128 });
}

static bool fits_choice(const struct search *search, const struct zrndv_candidate *candidate)
{
	if (search->by_subnet)
		return in_subnet(&candidate->iface.ip, search->subnet);
	return !*search->choice || !strcasecmp(search->choice, candidate->iface.name) ||
	       !strcasecmp(search->choice, candidate->label);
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
	return *search->choice || search->hints->name || is_routed(search, candidate) ||
	       candidate->kind == ZRNDV_IFACE_LOOPBACK ||
	       (candidate->carrier && !is_link_local(&iface->ip));
}

/* A candidate's demerits, the weightiest first. The first that differs decides, and lower wins. */
struct rank {
	uint64_t key[10];
};

static struct rank rank_of(const struct search *search, const struct zrndv_candidate *candidate)
{
	const struct zrndv_iface_hints *hints = search->hints;
	int family = zrndv_ip_family(&candidate->iface.ip);

	return (struct rank){ {
		/* FI_ZRNDV_IFACE matches in any letter case, but the exact name comes first. */
		strcmp(search->choice, candidate->iface.name) != 0,
		!is_routed(search, candidate),
		is_link_local(&candidate->iface.ip),
		!candidate->carrier,
		hints->peer && family != zrndv_ip_family(hints->peer),
		hints->local_only && candidate->kind != ZRNDV_IFACE_LOOPBACK,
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
		[ZRNDV_IFACE_EXTERNAL] = "it is a link to other hosts",
		[ZRNDV_IFACE_HOST_ONLY] = "no interface seems to lead to other hosts",
		[ZRNDV_IFACE_LOOPBACK] = "no other interface is up with a routable address",
	};

	if (*search->choice)
		return "FI_ZRNDV_IFACE names it";
	if (search->source || search->hints->name)
		return "the program asked for it";
	if (is_routed(search, candidate))
		return "the route to the peer starts there";
	if (search->hints->local_only && candidate->kind == ZRNDV_IFACE_LOOPBACK)
		return "the program talks within this host alone";
	return by_kind[candidate->kind];
}

static void alert_unknown(const char *choice, const struct zrndv_candidates *candidates)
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
	zrndv_alert("FI_ZRNDV_IFACE=\"%s\" is neither the name nor the CIDR range of an interface "
		    "that is up with an address; the candidates are: %s%s",
		    choice, list, used < sizeof(list) ? "" : "...");
}

int zrndv_iface_choose(const struct zrndv_iface_hints *hints, struct zrndv_iface *iface)
{
	const struct zrndv_candidate *best = NULL;
	struct zrndv_candidates candidates;
	struct search search;
	bool known = false;
	int err = zrndv_discover_addresses(&candidates);

	if (err)
		return err;
	prepare_search(hints, &search);
	for (size_t i = 0; i < candidates.count; i++) {
		const struct zrndv_candidate *candidate = &candidates.candidate[i];

		if (!fits_choice(&search, candidate))
			continue;
		known = true;
		if (fits_other_hints(&search, candidate) &&
		    (!best || beats(rank_of(&search, candidate), rank_of(&search, best))))
			best = candidate;
	}
	if (best && IN6_IS_ADDR_LINKLOCAL(&best->iface.ip)) {
		/* Its scope would have to travel in our name, and means nothing to another host. */
		zrndv_alert("a link-local IPv6 address cannot name an endpoint; give %s another "
			    "address, or choose another interface with FI_ZRNDV_IFACE",
			    best->iface.name);
		err = -FI_EINVAL;
	} else if (best) {
		*iface = best->iface;
		iface->why = reason(&search, best);
		if (search.source)
			iface->ip = *search.source;
	} else if (!known && *search.choice) {
		alert_unknown(hints->choice, &candidates);
		err = -FI_EINVAL;
	} else {
		zrndv_info("no interface has the address, family or name asked for");
		err = -FI_ENODATA;
	}
	free(candidates.candidate);
	return err;
}
