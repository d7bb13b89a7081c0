/* SPDX-License-Identifier: BSD-2-Clause */
/* Which types of endpoint fi_getinfo lists, and that no utility provider comes between. */
#include <limits.h>
#include <stdlib.h>

#include "harness/node.h"

#define KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MESSAGES (FI_SEND | FI_RECV)
#define ACCESSES (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ALWAYS (FI_FENCE | FI_LOCAL_COMM | FI_REMOTE_COMM)

static bool has_provider(const char *name)
{
	struct fi_info *all;
	bool found = false;

	FT_OK(fi_getinfo(FT_API, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &all));
	for (const struct fi_info *one = all; one; one = one->next)
		found |= !strcmp(one->fabric_attr->prov_name, name);
	fi_freeinfo(all);
	return found;
}

/* A bit for each type in the answer. The first entry is ours, and the types come in order. */
static unsigned int types_in(const struct fi_info *answer)
{
	unsigned int types = 0;

	for (const struct fi_info *one = answer; one; one = one->next) {
		FT_CHECK(!strcmp(one->fabric_attr->prov_name, "zrndv"), "the answer has %s",
			 one->fabric_attr->prov_name);
		FT_TRUE(one->ep_attr->type != FI_EP_RDM || !(types & ~(1U << FI_EP_RDM)));
		types |= 1U << one->ep_attr->type;
	}
	return types;
}

/* The hints that programs had an answer to when FI_EP_RDM was the only type, and that answer's
 * caps. */
static const struct {
	uint64_t asked, given;
} known[] = {
	{ 0, KINDS | MESSAGES | ACCESSES | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
		     FI_RMA_EVENT },
	{ FI_MSG, FI_MSG | MESSAGES | FI_MULTI_RECV },
	{ FI_TAGGED | FI_DIRECTED_RECV, FI_TAGGED | MESSAGES | FI_DIRECTED_RECV },
	{ FI_RMA | FI_ATOMIC, FI_RMA | FI_ATOMIC | ACCESSES },
	{ KINDS | FI_MULTI_RECV | FI_DIRECTED_RECV,
	  KINDS | MESSAGES | ACCESSES | FI_MULTI_RECV | FI_DIRECTED_RECV },
};

static void check_first(uint32_t version, size_t row, enum fi_ep_type type, bool named)
{
	unsigned int expected = 1U << FI_EP_RDM;
	struct fi_info *hints = fi_allocinfo(), *answer;

	ft_case("API %u.%u, row %zu, type %d", FI_MAJOR(version), FI_MINOR(version), row, type);
	hints->caps = known[row].asked;
	hints->ep_attr->type = type;
	hints->fabric_attr->prov_name = named ? strdup("zrndv") : NULL;
	/* ofi_rxm and ofi_rxd stand back from hints that allow them no mode. */
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	FT_OK(fi_getinfo(version, NULL, NULL, 0, hints, &answer));
	if (!type)
		expected |= 1U << FI_EP_MSG | (hints->caps & FI_RMA ? 0 : 1U << FI_EP_DGRAM);
	FT_EQ(types_in(answer), expected);
	FT_EQ(answer->caps, known[row].given | ALWAYS);
	FT_EQ(answer->domain_attr->caps, FI_LOCAL_COMM | FI_REMOTE_COMM);
	FT_EQ(answer->mode | answer->domain_attr->mr_mode, 0);
	FT_EQ(answer->domain_attr->control_progress, FI_PROGRESS_AUTO);
	FT_EQ(answer->ep_attr->max_msg_size, SSIZE_MAX);
	fi_freeinfo(answer);
	fi_freeinfo(hints);
}

FT_TEST(info, the_first_answer_is_our_own_rdm, .on = FT_SELF)
{
	const uint32_t versions[] = { FI_VERSION(1, 5), FT_API, fi_version() };

	if (!has_provider("ofi_rxm") && !has_provider("ofi_rxd"))
		ft_skip("this libfabric has no utility provider");
	for (size_t v = 0; v < FT_COUNT(versions); v++)
		for (size_t i = 0; i < 4 * FT_COUNT(known); i++)
			check_first(versions[v], i / 4, i & 1 ? FI_EP_RDM : FI_EP_UNSPEC, i & 2);
}

/* What fi_info -v prints. */
FT_TEST(info, as_text, .on = FT_SELF)
{
	const char *text = fi_tostr(ft_open(NULL)->info, FI_TYPE_INFO);

	FT_CHECK(strstr(text, "FI_EP_RDM") && strstr(text, "fi_link_attr"), "the text is: %s",
		 text);
}

FT_TEST(info, no_utility_provider_builds_on_us, .on = FT_SELF)
{
	static const char *const stacks[] = { "zrndv;ofi_rxm", "zrndv;ofi_rxd" };

	for (size_t i = 0; i < FT_COUNT(stacks); i++) {
		struct fi_info *hints = fi_allocinfo(), *answer;

		hints->fabric_attr->prov_name = strdup(stacks[i]);
		FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, hints, &answer), -FI_ENODATA);
		fi_freeinfo(hints);
	}
}

FT_TEST(info, what_each_type_lacks, .on = FT_SELF)
{
	static const struct {
		enum fi_ep_type type;
		uint64_t caps;
		size_t max_msg_size;
		int result;
	} cases[] = {
		{ FI_EP_MSG, KINDS | FI_RMA_EVENT | FI_MULTI_RECV, SSIZE_MAX, 0 },
		{ FI_EP_MSG, FI_MSG | FI_SOURCE | FI_SOURCE_ERR, 0, -FI_ENODATA },
		{ FI_EP_MSG, FI_MSG | FI_NAMED_RX_CTX, 0, -FI_ENODATA },
		{ FI_EP_DGRAM, FI_MSG | FI_TAGGED | FI_SOURCE | FI_SHARED_AV, 4096, 0 },
		{ FI_EP_DGRAM, FI_MSG, 4097, -FI_ENODATA },
		{ FI_EP_DGRAM, FI_MSG | FI_RMA, 0, -FI_ENODATA },
		{ FI_EP_DGRAM, FI_MSG | FI_MULTICAST, 0, -FI_ENODATA },
	};

	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		struct fi_info *hints = fi_allocinfo(), *answer = NULL;

		ft_case("case %zu", i);
		hints->ep_attr->type = cases[i].type;
		hints->caps = cases[i].caps;
		hints->ep_attr->max_msg_size = cases[i].max_msg_size;
		FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, hints, &answer), cases[i].result);
		FT_EQ(types_in(answer), cases[i].result ? 0 : 1U << cases[i].type);
		fi_freeinfo(answer);
		fi_freeinfo(hints);
	}
}
