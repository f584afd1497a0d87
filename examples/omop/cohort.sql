-- Death within a year of a patient's first inpatient stay, from an OMOP CDM 5.3 or 5.4 database.
-- One row for each patient. Written for PostgreSQL; only the date arithmetic is specific to it.
-- Have your data team confirm the concept ids, which vary with how a hospital's data were mapped.
WITH stays AS (
    SELECT person_id, MIN(visit_start_date) AS admitted
    FROM visit_occurrence
    WHERE visit_concept_id IN (9201, 262)  -- inpatient; emergency room and inpatient
    GROUP BY person_id
),
-- Features come from before the admission, so that nothing recorded later gives the outcome away.
measured AS (
    SELECT m.person_id, m.measurement_concept_id, m.value_as_number,
           ROW_NUMBER() OVER (
               PARTITION BY m.person_id, m.measurement_concept_id
               ORDER BY m.measurement_date DESC, m.measurement_id DESC
           ) AS recency
    FROM measurement m
    JOIN stays s ON s.person_id = m.person_id
    WHERE m.measurement_date BETWEEN s.admitted - 365 AND s.admitted - 1
      AND m.value_as_number IS NOT NULL
      AND (m.measurement_concept_id, m.unit_concept_id) IN (
          (3004249, 8876),  -- systolic blood pressure, in mmHg
          (3016723, 8840)   -- serum creatinine, in mg/dL
      )
),
latest AS (
    SELECT person_id,
           MAX(CASE WHEN measurement_concept_id = 3004249 THEN value_as_number END) AS systolic,
           MAX(CASE WHEN measurement_concept_id = 3016723 THEN value_as_number END) AS creatinine
    FROM measured
    WHERE recency = 1
    GROUP BY person_id
)
SELECT
    p.person_id,
    EXTRACT(YEAR FROM s.admitted) - p.year_of_birth AS age,
    CASE p.gender_concept_id WHEN 8507 THEN 'M' WHEN 8532 THEN 'F' END AS sex,
    l.systolic,
    l.creatinine,
    CASE WHEN EXISTS (
        SELECT 1
        FROM condition_occurrence c
        JOIN concept_ancestor a ON a.descendant_concept_id = c.condition_concept_id
        WHERE a.ancestor_concept_id = 201826  -- type 2 diabetes, and all that is beneath it
          AND c.person_id = p.person_id
          AND c.condition_start_date < s.admitted
    ) THEN 1 ELSE 0 END AS diabetes,
    -- A patient who was followed for less than the year has no label, and is not taken to be alive.
    CASE
        WHEN d.died <= s.admitted + 365 THEN 1
        WHEN d.died IS NOT NULL OR EXISTS (
            SELECT 1
            FROM observation_period o
            WHERE o.person_id = p.person_id
              AND o.observation_period_end_date >= s.admitted + 365
        ) THEN 0
    END AS died_in_a_year
FROM person p
JOIN stays s ON s.person_id = p.person_id
LEFT JOIN latest l ON l.person_id = p.person_id
LEFT JOIN (SELECT person_id, MIN(death_date) AS died FROM death GROUP BY person_id) d
    ON d.person_id = p.person_id
ORDER BY p.person_id;
