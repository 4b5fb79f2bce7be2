"""The built-in functions and types that a query may name.

The lists follow `duckdb_functions()` and `pg_proc`, less everything that reads files, settings, statistics or
the catalogue, runs SQL given as text, sleeps, locks, or changes state. A function that a new engine version
adds is refused until it is listed here.
"""

from callwarden_policy.sql.text import Dialect, words

_SHARED = words(
    """abs acos acosh age all any any_value array array_agg array_append array_cat array_length array_position
    array_prepend array_reverse array_sort array_to_json array_to_string ascii asin asinh atan atan2 atanh avg
    bit_and bit_count bit_length bit_or bit_xor bool_and bool_or cardinality cbrt ceil ceiling char_length
    character_length chr coalesce concat concat_ws corr cos cosh cot count covar_pop covar_samp cume_dist date
    date_add date_part date_trunc decode degrees dense_rank encode enum_first enum_last enum_range exists exp
    factorial first_value floor format gamma gcd gen_random_uuid generate_series generate_subscripts get_bit
    greatest grouping isfinite json json_array json_array_length json_exists json_extract_path
    json_extract_path_text json_object json_strip_nulls json_value lag last_value lcm lead least left length
    lgamma like_escape ln log log10 lower lpad ltrim make_date make_time make_timestamp make_timestamptz max
    md5 min mod mode now nth_value ntile nullif octet_length overlay percent_rank percentile_cont
    percentile_disc pg_size_pretty pi position pow power radians random rank regexp_matches regexp_replace
    regexp_split_to_array regexp_split_to_table regr_avgx regr_avgy regr_count regr_intercept regr_r2
    regr_slope regr_sxx regr_sxy regr_syy repeat replace reverse right round row row_number row_to_json rpad
    rtrim set_bit sha256 sign sin sinh some split_part sqrt starts_with stddev stddev_pop stddev_samp
    string_agg string_to_array strpos substr substring sum tan tanh timezone to_hex to_json to_timestamp
    transaction_timestamp translate trim trunc unnest upper uuid_extract_timestamp uuid_extract_version uuidv4
    uuidv7 var_pop var_samp variance"""
)
_DUCKDB = words(
    """add aggregate ago alias apply approx_count_distinct approx_quantile approx_top_k arbitrary arg_max
    arg_max_null arg_max_nulls_last arg_min arg_min_null arg_min_nulls_last argmax argmin array_aggr
    array_aggregate array_apply array_concat array_contains array_cosine_distance array_cosine_similarity
    array_cross_product array_distance array_distinct array_dot_product array_extract array_filter
    array_grade_up array_has array_has_all array_has_any array_indexof array_inner_product array_intersect
    array_negative_dot_product array_negative_inner_product array_pop_back array_pop_front array_push_back
    array_push_front array_reduce array_resize array_reverse_sort array_select array_slice
    array_to_string_comma_default array_transform array_unique array_value array_where array_zip assert_true
    bar base64 bin binom bit_position bitstring bitstring_agg can_cast_implicitly cast_to_type century columns
    contains count_if count_star countif current_date current_localtime current_localtimestamp
    damerau_levenshtein date_diff date_sub datediff datepart datesub datetrunc day dayname dayofmonth
    dayofweek dayofyear days_in_month decade decimal_average decimal_division divide editdist3 element_at
    ends_with entropy enum_code enum_range_boundary epoch epoch_ms epoch_ns epoch_us equi_width_bins era error
    even favg fdiv fill filter first flatten fmod format_bytes formatreadabledecimalsize formatreadablesize
    from_base64 from_binary from_hex from_json from_json_strict fsum geomean geometric_mean get_current_time
    get_current_timestamp get_type grade_up greatest_common_divisor group_concat grouping_id hamming hash hex
    histogram histogram_exact hive_partition_component hour icu_sort_key if ifnull ilike_escape instr invoke
    is_histogram_other_bin isinf isnan isodow isoyear jaccard jaro_similarity jaro_winkler_similarity
    json_contains json_deep_merge json_extract json_extract_string json_group_array json_group_object
    json_group_structure json_insert json_keys json_merge_patch json_merge_patch_diff json_normalize
    json_pretty json_quote json_remove json_replace json_set json_structure json_transform
    json_transform_strict json_type json_valid julian kahan_sum kurtosis kurtosis_pop last last_day lcase
    least_common_multiple left_grapheme len length_grapheme levenshtein list list_aggr list_aggregate
    list_any_value list_append list_apply list_approx_count_distinct list_avg list_bit_and list_bit_or
    list_bit_xor list_bool_and list_bool_or list_cat list_concat list_contains list_cosine_distance
    list_cosine_similarity list_count list_distance list_distinct list_dot_product list_element list_entropy
    list_extract list_filter list_first list_grade_up list_has list_has_all list_has_any list_histogram
    list_indexof list_inner_product list_intersect list_kurtosis list_kurtosis_pop list_last list_mad list_max
    list_median list_min list_mode list_negative_dot_product list_negative_inner_product list_pack
    list_position list_prepend list_product list_reduce list_resize list_reverse list_reverse_sort list_select
    list_sem list_skewness list_slice list_sort list_stddev_pop list_stddev_samp list_string_agg list_sum
    list_transform list_unique list_value list_var_pop list_var_samp list_where list_zip listagg log2 lttb mad
    make_timestamp_ms make_timestamp_ns make_type map map_concat map_contains map_contains_entry
    map_contains_value map_entries map_extract map_extract_value map_from_entries map_keys map_values max_by
    md5_number md5_number_lower md5_number_upper mean median microsecond millennium millisecond min_by minute
    mismatches month monthname multiply nanosecond nextafter nfc_normalize normalized_interval
    not_ilike_escape not_like_escape ord parse_dirname parse_dirpath parse_filename parse_formatted_bytes
    parse_path path_join pg_typeof prefix printf product quantile quantile_cont quantile_disc quarter range
    rank_dense reduce regexp_escape regexp_extract regexp_extract_all regexp_full_match replace_type
    reservoir_quantile right_grapheme round_even roundbankers second sem sha1 signbit skewness split
    st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_crs st_geomfromgeojson st_geomfromwkb
    st_intersects_extent st_setcrs str_split str_split_regex strftime string_split string_split_regex
    strip_accents strlen strptime struct_concat struct_contains struct_extract struct_extract_at struct_has
    struct_indexof struct_insert struct_keys struct_pack struct_position struct_update struct_values
    substring_grapheme subtract suffix sumkahan switch time_bucket timezone_hour timezone_minute to_base
    to_base64 to_binary to_centuries to_days to_decades to_hours to_microseconds to_millennia to_milliseconds
    to_minutes to_months to_quarters to_seconds to_weeks to_years today try try_strptime typeof ucase unbin
    unhex unicode union_extract union_tag union_value unlist unpack url_decode url_encode uuid
    variant_array_length variant_contains variant_exists variant_extract variant_extract_string
    variant_group_array variant_group_object variant_keys variant_normalize variant_type variant_typeof
    vertex_extract wavg week weekday weekofyear weighted_avg xor year yearweek"""
)
_POSTGRES = words(
    """abbrev acosd area array_dims array_fill array_lower array_ndims array_positions array_remove
    array_replace array_sample array_shuffle array_to_tsvector array_upper asind atan2d atand bool bound_box
    box bpchar broadcast btrim casefold cash_words center cidr circle clock_timestamp convert convert_from
    convert_to cosd cotd crc32 crc32c current_time current_timestamp date_bin date_subtract datemultirange
    daterange diagonal diameter div erf erfc every extract family float4 float8 get_byte height host hostmask
    inet_merge inet_same_family initcap int2 int4 int4multirange int4range int8 int8multirange int8range
    is_normalized isclosed isempty isopen json_agg json_agg_strict json_array_elements
    json_array_elements_text json_arrayagg json_build_array json_build_object json_each json_each_text
    json_object_agg json_object_agg_strict json_object_agg_unique json_object_agg_unique_strict
    json_object_keys json_objectagg json_populate_record json_populate_recordset json_query json_scalar
    json_serialize json_to_record json_to_recordset json_to_tsvector json_typeof jsonb_agg jsonb_agg_strict
    jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object
    jsonb_concat jsonb_contains jsonb_delete jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all
    jsonb_exists_any jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg
    jsonb_object_agg_strict jsonb_object_agg_unique jsonb_object_agg_unique_strict jsonb_object_keys
    jsonb_path_exists jsonb_path_exists_tz jsonb_path_match jsonb_path_match_tz jsonb_path_query
    jsonb_path_query_array jsonb_path_query_array_tz jsonb_path_query_first jsonb_path_query_first_tz
    jsonb_path_query_tz jsonb_populate_record jsonb_populate_recordset jsonb_pretty jsonb_set jsonb_set_lax
    jsonb_strip_nulls jsonb_to_record jsonb_to_recordset jsonb_to_tsvector jsonb_typeof justify_days
    justify_hours justify_interval line localtime localtimestamp lower_inc lower_inf lseg macaddr macaddr8
    macaddr8_set7bit make_interval masklen min_scale money multirange name netmask network normalize npoints
    num_nonnulls num_nulls numeric nummultirange numnode numrange overlaps parse_ident path pclose
    pg_size_bytes phraseto_tsquery plainto_tsquery point polygon popen querytree quote_ident quote_literal
    quote_nullable radius random_normal range_agg range_intersect_agg range_merge regexp_count regexp_instr
    regexp_like regexp_match regexp_substr scale set_byte set_masklen setweight sha224 sha384 sha512
    similar_to_escape sind slope statement_timestamp string_to_table strip tand text time timeofday timestamp
    timestamptz timetz to_ascii to_bin to_char to_date to_jsonb to_number to_oct to_tsquery to_tsvector
    trim_array trim_scale ts_delete ts_filter ts_headline ts_rank ts_rank_cd tsmultirange tsquery_phrase
    tsrange tstzmultirange tstzrange tsvector_to_array unistr upper_inc upper_inf websearch_to_tsquery width
    width_bucket xml_is_well_formed xmlagg xmlcomment xmlconcat xpath xpath_exists"""
)
_DUCKDB_TYPES = words(
    """array bigint bignum binary bit bitstring blob bool boolean bpchar bytea char date datetime dec decimal
    double enum float float4 float8 geometry guid hugeint int int1 int128 int16 int2 int32 int4 int64 int8
    integer integral interval json list logical long map null numeric nvarchar oid real row short signed
    smallint string struct text time time_ns timestamp timestamp_ms timestamp_ns timestamp_s timestamp_us
    timestamptz timestamptz_ns timetz tinyint tuple ubigint uhugeint uint128 uint16 uint32 uint64 uint8
    uinteger union usmallint utinyint uuid varbinary varchar variant varint"""
)
_POSTGRES_TYPES = words(
    """bigint bit bool boolean box bpchar bytea char character cidr circle date datemultirange daterange
    decimal float4 float8 inet int int2 int4 int4multirange int4range int8 int8multirange int8range integer
    interval json jsonb jsonpath line lseg macaddr macaddr8 money name numeric nummultirange numrange path
    point polygon real record smallint text time timestamp timestamptz timetz tsmultirange tsquery tsrange
    tstzmultirange tstzrange tsvector unknown uuid varbit varchar xml"""
)

FUNCTIONS: dict[Dialect, frozenset[str]] = {"duckdb": _SHARED | _DUCKDB, "postgres": _SHARED | _POSTGRES}

# DuckDB keeps table functions apart: `histogram` in FROM reads a table that is named in a string.
TABLE_FUNCTIONS: dict[Dialect, frozenset[str]] = {
    "duckdb": words("generate_series json_each json_tree range repeat repeat_row unnest"),
    "postgres": FUNCTIONS["postgres"],
}

TYPES: dict[Dialect, frozenset[str]] = {"duckdb": _DUCKDB_TYPES, "postgres": _POSTGRES_TYPES}
