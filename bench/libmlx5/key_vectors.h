/* The part of vectors.c that describes a change of an indirect key, posts it and prints it. */

enum layout { SAME_LAYOUT, LIST, PATTERN };
enum signature { NO_SIGNATURE, CRC32, CRC32C, DIF_CRC, DIF_CHECKSUM };
enum { SAME_RIGHTS = -1,
       ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };
enum { REMAP = MLX5DV_SIG_T10DIF_FLAG_REF_REMAP, APP_ESCAPE = MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE,
       APP_REF_ESCAPE = MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE };

struct domain {
	enum signature type;
	unsigned block;
	int seed_of_ones;
	unsigned app_tag, ref_tag, flags; /* T10-DIF */
};

struct key_change {
	enum layout layout;
	int rights;
	unsigned repeat, skip[MAX_SGE]; /* PATTERN */
	struct domain memory, wire;
	int again; /* not the key's first configuration */
};

/* What mlx5dv_sig_block_domain points at, beside it. */
struct dv_domain {
	struct mlx5dv_sig_block_domain domain;
	struct mlx5dv_sig_crc crc;
	struct mlx5dv_sig_t10dif dif;
};

static int has_signature(const struct key_change *k) { return k->memory.type || k->wire.type; }

/* Every byte of the longer signature is checked. */
static unsigned check_mask(const struct key_change *k)
{
	if (k->memory.type < DIF_CRC && k->wire.type < DIF_CRC)
		return MLX5DV_SIG_MASK_CRC32;
	return MLX5DV_SIG_MASK_T10DIF_GUARD | MLX5DV_SIG_MASK_T10DIF_APPTAG | MLX5DV_SIG_MASK_T10DIF_REFTAG;
}

static struct mlx5dv_mkey *create_key(struct ibv_pd *pd, const struct key_change *k)
{
	return mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){
		.pd = pd, .max_entries = MAX_SGE + 1,
		.create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | (has_signature(k) ? MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE : 0) });
}

static struct mlx5dv_mr_interleaved *pattern(struct mlx5dv_mr_interleaved *entries, const struct key_change *k, unsigned n,
					     const struct ibv_sge *sge)
{
	for (unsigned i = 0; i < n; i++)
		entries[i] = (struct mlx5dv_mr_interleaved){ sge[i].addr, sge[i].length, k->skip[i], sge[i].lkey };
	return entries;
}

static const struct mlx5dv_sig_block_domain *describe(struct dv_domain *to, const struct domain *from)
{
	*to = (struct dv_domain){
		.crc = { from->type == CRC32 ? MLX5DV_SIG_CRC_TYPE_CRC32 : MLX5DV_SIG_CRC_TYPE_CRC32C, from->seed_of_ones ? UINT32_MAX : 0 },
		.dif = { from->type == DIF_CRC ? MLX5DV_SIG_T10DIF_CRC : MLX5DV_SIG_T10DIF_CSUM, from->seed_of_ones ? UINT16_MAX : 0,
			 from->app_tag, from->ref_tag, from->flags } };
	to->domain.block_size = from->block == 512 ? MLX5DV_BLOCK_SIZE_512 : from->block == 520 ? MLX5DV_BLOCK_SIZE_520 :
				from->block == 4096 ? MLX5DV_BLOCK_SIZE_4096 : MLX5DV_BLOCK_SIZE_4160;
	if (from->type < DIF_CRC)
		to->domain.sig_type = MLX5DV_SIG_TYPE_CRC, to->domain.sig.crc = &to->crc;
	else
		to->domain.sig_type = MLX5DV_SIG_TYPE_T10DIF, to->domain.sig.dif = &to->dif;
	return from->type ? &to->domain : NULL;
}

static void interleave(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *key, const struct key_change *k, unsigned n,
		       const struct ibv_sge *sge)
{
	struct mlx5dv_mr_interleaved entries[MAX_SGE];
	mlx5dv_wr_mr_interleaved(dv, key, k->rights, k->repeat, n, pattern(entries, k, n, sge));
}

static void configure(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *key, const struct key_change *k, unsigned n,
		      const struct ibv_sge *sge)
{
	struct mlx5dv_mr_interleaved entries[MAX_SGE];
	struct dv_domain memory, wire;
	unsigned setters = (k->rights != SAME_RIGHTS) + (k->layout != SAME_LAYOUT) + has_signature(k);
	mlx5dv_wr_mkey_configure(dv, key, setters, &(struct mlx5dv_mkey_conf_attr){ 0 });
	if (k->rights != SAME_RIGHTS)
		mlx5dv_wr_set_mkey_access_flags(dv, k->rights);
	if (k->layout == LIST)
		mlx5dv_wr_set_mkey_layout_list(dv, n, sge);
	if (k->layout == PATTERN)
		mlx5dv_wr_set_mkey_layout_interleaved(dv, k->repeat, n, pattern(entries, k, n, sge));
	if (has_signature(k))
		mlx5dv_wr_set_mkey_sig_block(dv, &(struct mlx5dv_sig_block_attr){
			.mem = describe(&memory, &k->memory), .wire = describe(&wire, &k->wire), .check_mask = check_mask(k) });
}

static void print_domain(const char *name, const struct domain *d, uint32_t psv)
{
	static const char *const type[] = { NULL, "crc32", "crc32c", "t10dif_crc", "t10dif_checksum" };
	if (!d->type)
		return;
	printf(",\"%s\":{\"signature\":\"%s\",\"block\":%u,\"psv\":%u,\"seed_of_ones\":%s", name, type[d->type], d->block, psv,
	       d->seed_of_ones ? "true" : "false");
	if (d->type >= DIF_CRC)
		printf(",\"app_tag\":%u,\"ref_tag\":%u,\"ref_remap\":%s,\"app_escape\":%s,\"app_ref_escape\":%s", d->app_tag, d->ref_tag,
		       d->flags & REMAP ? "true" : "false", d->flags & APP_ESCAPE ? "true" : "false",
		       d->flags & APP_REF_ESCAPE ? "true" : "false");
	printf("}");
}

/* libmlx5 creates a signature key's two PSVs first, that of memory before that of the wire. */
static void print_key_change(const struct key_change *k, unsigned n, uint32_t first_index)
{
	static const char *const layout[] = { "same", "list", "interleaved" };
	printf(",\"key\":{\"mkey\":%u,\"layout\":\"%s\"", (first_index + 2 * has_signature(k)) << 8, layout[k->layout]);
	if (k->rights != SAME_RIGHTS)
		printf(",\"ibv_access\":%d", k->rights);
	if (k->layout == PATTERN) {
		printf(",\"repeat\":%u,\"skips\":[", k->repeat);
		for (unsigned i = 0; i < n; i++)
			printf("%s%u", i ? "," : "", k->skip[i]);
		printf("]");
	}
	if (has_signature(k))
		printf(",\"check_mask\":%u,\"again\":%s", check_mask(k), k->again ? "true" : "false");
	print_domain("memory", &k->memory, first_index);
	print_domain("wire", &k->wire, first_index + 1);
	printf("}");
}
