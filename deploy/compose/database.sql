-- The service owns its database, and is no superuser.
\set password `cat /run/secrets/database_password`
CREATE ROLE callwarden LOGIN PASSWORD :'password';
CREATE DATABASE callwarden OWNER callwarden;
