/* SPDX-License-Identifier: BSD-2-Clause */
/* Whom an endpoint lets in: by the token in its name, and by auth key. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/xfer.h"

/* Nothing that rank 0 sends to `addr` takes effect, and all that needs an answer fails. */
static void shut_out(struct ft_node *node, const char *window, const fi_addr_t *addr)
{
	ft_barrier();
	FAILED(TSEND(node, .len = SMALL, .addr = addr, .flags = FI_TRANSMIT_COMPLETE), FI_EACCES);
	EACH_CLASS(len) {
		FAILED(WRITE(node, .len = len, .key = KEY, .addr = addr,
			     .flags = FI_DELIVERY_COMPLETE),
		       FI_EACCES);
		FAILED(READ(node, .len = len, .key = KEY, .addr = addr), FI_EACCES);
	}
	ft_barrier();
	FAILED(TRECV(node, .ignore = UINT64_MAX, .flags = FI_PEEK), FI_ENOMSG);
	ft_verify_blank(window, LARGE);
	if (ft_is(1))
		FT_TRUE(ft_event(node, "peer_refused"));
}

FT_TEST(admit, wrong_token)
{
	struct ft_node *node = ft_start(NULL);
	char *window = xfer_window(node, LARGE);

	FT_TRUE(memcmp(node->name[0].bytes + TOKEN_AT, node->name[1].bytes + TOKEN_AT, 16));
	/* The second time, the right name has a connection that the wrong one must not use. */
	for (int round = 0; round < 2; round++) {
		struct ft_name forged = node->name[1];
		fi_addr_t addr;

		forged.bytes[round ? forged.len - 1 : TOKEN_AT] ^= 1;
		addr = ft_insert(node, &forged);
		shut_out(node, window, &addr);
		USABLE(node);
	}
	FT_TRUE(ft_output_count("token"));
}

FT_TEST(admit, no_token)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);
	char service[8];

	snprintf(service, sizeof(service), "%u", ft_port(&node->name[1]));
	node->peer[1] = ft_insert_service(node, ft_host(1), service);
	shut_out(node, xfer_window(node, LARGE), NULL);
}

enum key_source { IN_ENDPOINT, IN_DOMAIN, IN_VARIABLE, KEY_SOURCES };

/* Rank 1 is on a named service, so that only the key guards it. */
static struct ft_node *start_with_key(const char *key, enum key_source key_source,
				      const char *service)
{
	struct ft_setup setup = { .hints = ft_hints() };

	/* A key of the program's own takes precedence. */
	setenv("FI_ZRNDV_AUTH_KEY", key_source == IN_VARIABLE || !*key ? key : "overridden", true);
	if (*key && key_source == IN_ENDPOINT) {
		setup.hints->ep_attr->auth_key = (uint8_t *)strdup(key);
		setup.hints->ep_attr->auth_key_size = strlen(key);
	} else if (*key && key_source == IN_DOMAIN) {
		setup.hints->domain_attr->auth_key = (uint8_t *)strdup(key);
		setup.hints->domain_attr->auth_key_size = strlen(key);
	}
	if (ft_is(1)) {
		setup.host = ft_host(1);
		setup.service = service;
	}
	return ft_start(&setup);
}

static void finish(struct ft_node *node)
{
	ft_barrier();
	ft_close(node);
	ft_barrier();
}

FT_TEST(admit, same_key)
{
	const char *service = ft_service();

	for (int i = 0; i < KEY_SOURCES; i++) {
		struct ft_node *node =
			start_with_key("sesame", (i + ft_rank) % KEY_SOURCES, service);

		ft_case("key source %d", i);
		USABLE(node);
		finish(node);
	}
}

FT_TEST(admit, wrong_key)
{
	static const char *const keys[][2] = { { "sesamE", "sesame" },
					       { "sesam", "sesame" },
					       { "sesame!", "sesame" },
					       { "", "sesame" },
					       { "sesame", "" } };
	const char *service = ft_service();

	for (size_t i = 0; i < FT_COUNT(keys); i++) {
		struct ft_node *node = start_with_key(keys[i][ft_rank], i % KEY_SOURCES, service);

		ft_case("case %zu", i);
		shut_out(node, xfer_window(node, LARGE), NULL);
		finish(node);
	}
	FT_TRUE(ft_output_count("auth keys differ"));
	FT_EQ(ft_output_count("sesam"), 0);
}

FT_TEST(admit, key_too_long, .on = FT_SELF)
{
	enum { TOO_LONG = 4096 };
	struct ft_node *node = ft_start(NULL);
	struct fi_info *info = fi_dupinfo(node->info), *found;
	struct fid_ep *ep;

	info->ep_attr->auth_key = calloc(1, TOO_LONG);
	info->ep_attr->auth_key_size = TOO_LONG;
	FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, info, &found), -FI_ENODATA);
	FT_RET(fi_endpoint(node->domain, info, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(info);
	USABLE(node);
}

/* A name is printed in logs and in errors, where the token must not show. */
FT_TEST(admit, token_is_not_printed, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_name other = node->name[0];
	char text[2][FT_ERROR_MAX];

	memset(other.bytes + TOKEN_AT, 0x41, other.len - TOKEN_AT);
	fi_av_straddr(node->av, node->name[0].bytes, text[0], &(size_t){ FT_ERROR_MAX });
	fi_av_straddr(node->av, other.bytes, text[1], &(size_t){ FT_ERROR_MAX });
	FT_TRUE(!strcmp(text[0], text[1]));
}
