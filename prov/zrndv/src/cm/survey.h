/* SPDX-License-Identifier: BSD-2-Clause */
/* The addresses that this host could listen on, and how likely each is to reach other hosts. */
#ifndef ZRNDV_CM_SURVEY_H
#define ZRNDV_CM_SURVEY_H

#include "cm/iface.h"

/* What an interface is worth, best first. */
enum zrndv_reach {
	ZRNDV_REACH_RDMA,
	ZRNDV_REACH_DEFAULT, /* it has a default route */
	ZRNDV_REACH_LINK,
	ZRNDV_REACH_IDLE, /* like docker0, it leads nowhere but into this host */
	ZRNDV_REACH_LOOPBACK,
};

struct zrndv_candidate {
	struct zrndv_iface iface;
	char label[IF_NAMESIZE]; /* an alias such as eth0:1, or "" */
	unsigned int prefix;	 /* in bits of the IPv6-mapped form */
	enum zrndv_reach reach;
	bool carrier;
	bool fading;	 /* a temporary or deprecated address */
	uint64_t metric; /* of the interface's default route in this family, or UINT64_MAX */
};

/* In the kernel's order. */
struct zrndv_survey {
	struct zrndv_candidate *candidate;
	size_t count;
};

/* Covers loopback and the interfaces that are up. On success the caller frees survey->candidate. */
int zrndv_survey_take(struct zrndv_survey *survey);

#endif
