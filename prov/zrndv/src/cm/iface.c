/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/iface.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/param.h"
#include "base/parse.h"
#include "cm/route.h"
#include "cm/survey.h"

struct range {
	struct in6_addr ip;
	unsigned int prefix; /* in bits of the IPv6-mapped form */
};

/* A wish, worked out. */
struct search {
	const struct zrndv_iface_hints *wish;
	int family;
	const struct in6_addr *source; /* never a wildcard */
	struct zrndv_route route;      /* to the peer; index 0 if there is none */
	char choice[ZRNDV_IFACE_MAX + 1];
	bool by_range;
	struct range range;
};

static bool in_range(const struct in6_addr *ip, struct range range)
{
	for (unsigned int bit = 0; bit < range.prefix; bit++)
		if ((ip->s6_addr[bit / 8] ^ range.ip.s6_addr[bit / 8]) & (0x80 >> bit % 8))
			return false;
	return zrndv_ip_family(ip) == zrndv_ip_family(&range.ip);
}

static bool is_link_local(const struct in6_addr *ip)
{
	if (zrndv_ip_family(ip) == AF_INET)
		return ip->s6_addr[12] == 169 && ip->s6_addr[13] == 254;
	return IN6_IS_ADDR_LINKLOCAL(ip);
}

/* ADDRESS, ADDRESS/BITS or ADDRESS/NETMASK. */
static bool parse_range(const char *text, struct range *range)
{
	char address[ZRNDV_IFACE_MAX + 1], *suffix = address;
	unsigned int skipped = 0;
	struct in_addr mask;
	uint64_t bits;

	snprintf(address, sizeof(address), "%s", text);
	strsep(&suffix, "/");
	*range = (struct range){ zrndv_ip_wildcard(AF_INET), 128 };
	if (inet_pton(AF_INET, address, &range->ip.s6_addr32[3]) == 1)
		skipped = zrndv_ip_mapping_bits(AF_INET);
	else if (inet_pton(AF_INET6, address, &range->ip) != 1)
		return false;
	if (!suffix)
		return true;
	if (skipped && inet_pton(AF_INET, suffix, &mask) == 1) {
		uint32_t host = ~ntohl(mask.s_addr);

		range->prefix -= __builtin_popcount(host);
		return !(host & (host + 1));
	}
	if (!zrndv_parse_count(zrndv_text_of(suffix), &bits) || bits > 128 - skipped)
		return false;
	range->prefix = skipped + bits;
	return true;
}

static void read_wish(const struct zrndv_iface_hints *wish, struct search *search)
{
	size_t len = 0;

	*search = (struct search){ .wish = wish, .family = wish->family };
	/* Neither names nor addresses hold spaces, and brackets only dress up IPv6. */
	for (const char *c = wish->choice; *c && len < ZRNDV_IFACE_MAX; c++)
		if (!isspace((unsigned char)*c) && *c != '[' && *c != ']')
			search->choice[len++] = *c;
	search->by_range = parse_range(search->choice, &search->range);
	if (wish->source && !zrndv_ip_is_wildcard(wish->source))
		search->source = wish->source;
	else if (wish->source && search->family == AF_UNSPEC)
		search->family = zrndv_ip_family(wish->source);
	if (wish->peer && zrndv_route_find(wish->peer, &search->route))
		search->route.index = 0;
}

/* All of 127/8 is this host's, though the kernel lists one address of it. */
static bool stands_for(const struct zrndv_candidate *candidate, const struct in6_addr *ip)
{
	bool whole = candidate->reach == ZRNDV_REACH_LOOPBACK && zrndv_ip_family(ip) == AF_INET;

	return in_range(ip, (struct range){ candidate->iface.ip, whole ? candidate->prefix : 128 });
}

static bool fits_choice(const struct search *search, const struct zrndv_candidate *candidate)
{
	if (search->by_range)
		return in_range(&candidate->iface.ip, search->range);
	return !*search->choice || !strcasecmp(search->choice, candidate->iface.name) ||
	       !strcasecmp(search->choice, candidate->label);
}

static bool is_routed(const struct search *search, const struct zrndv_candidate *candidate)
{
	return search->route.index && stands_for(candidate, &search->route.source);
}

static bool fits_rest(const struct search *search, const struct zrndv_candidate *candidate)
{
	const struct zrndv_iface *iface = &candidate->iface;

	if (search->family != AF_UNSPEC && search->family != zrndv_ip_family(&iface->ip))
		return false;
	if (search->wish->name && strcmp(search->wish->name, iface->name) != 0)
		return false;
	if (search->source)
		return stands_for(candidate, search->source);
	return *search->choice || search->wish->name || is_routed(search, candidate) ||
	       candidate->reach == ZRNDV_REACH_LOOPBACK ||
	       (candidate->carrier && !is_link_local(&iface->ip));
}

/* The first entry in which two ranks differ decides, and the lower wins. */
struct rank {
	uint64_t key[10];
};

static struct rank rank_of(const struct search *search, const struct zrndv_candidate *candidate)
{
	const struct zrndv_iface_hints *wish = search->wish;
	int family = zrndv_ip_family(&candidate->iface.ip);

	return (struct rank){ {
		/* Names may differ in case alone. */
		strcmp(search->choice, candidate->iface.name) != 0,
		!is_routed(search, candidate),
		is_link_local(&candidate->iface.ip),
		!candidate->carrier,
		wish->peer && family != zrndv_ip_family(wish->peer),
		wish->local_only && candidate->reach != ZRNDV_REACH_LOOPBACK,
		candidate->reach,
		family != AF_INET,
		candidate->metric,
		candidate->fading,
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
	static const char *const reaches[] = {
		[ZRNDV_REACH_RDMA] = "it has an RDMA device",
		[ZRNDV_REACH_DEFAULT] = "it has the default route",
		[ZRNDV_REACH_LINK] = "it is a link to other hosts",
		[ZRNDV_REACH_IDLE] = "no interface seems to lead to other hosts",
		[ZRNDV_REACH_LOOPBACK] = "no other interface is up with a routable address",
	};

	if (*search->choice)
		return "FI_ZRNDV_IFACE names it";
	if (search->source || search->wish->name)
		return "the program asked for it";
	if (is_routed(search, candidate))
		return "the route to the peer starts there";
	if (search->wish->local_only && candidate->reach == ZRNDV_REACH_LOOPBACK)
		return "the program talks within this host alone";
	return reaches[candidate->reach];
}

static void alert_unknown(const char *choice, const struct zrndv_survey *survey)
{
	char list[768] = "none", ip[INET6_ADDRSTRLEN];
	size_t used = 0;

	/* Link-local addresses come last: a host may have hundreds, and the line is bounded. */
	for (size_t i = 0; i < 2 * survey->count && used < sizeof(list); i++) {
		const struct zrndv_candidate *candidate = &survey->candidate[i % survey->count];
		const struct in6_addr *address = &candidate->iface.ip;
		int family = zrndv_ip_family(address);

		if (is_link_local(address) != (i >= survey->count))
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

int zrndv_iface_choose(const struct zrndv_iface_hints *wish, struct zrndv_iface *iface)
{
	const struct zrndv_candidate *best = NULL;
	struct zrndv_survey survey;
	struct search search;
	bool known = false;
	int err = zrndv_survey_take(&survey);

	if (err)
		return err;
	read_wish(wish, &search);
	for (size_t i = 0; i < survey.count; i++) {
		const struct zrndv_candidate *candidate = &survey.candidate[i];

		if (!fits_choice(&search, candidate))
			continue;
		known = true;
		if (fits_rest(&search, candidate) &&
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
		alert_unknown(wish->choice, &survey);
		err = -FI_EINVAL;
	} else {
		zrndv_info("no interface has the address, family or name asked for");
		err = -FI_ENODATA;
	}
	free(survey.candidate);
	return err;
}
